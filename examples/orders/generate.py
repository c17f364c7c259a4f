"""Writes orders.csv: made-up messages from a shop's customers, each with the order that it places."""

import csv
import json
import random
from pathlib import Path

ROWS = 200
NAMES = ["Ada", "Ben", "Carla", "Dev", "Elena", "Farid", "Grace", "Hugo", "Ines", "Jon", "Kira", "Leo", "Mona", "Omar"]
CITIES = ["Berlin", "Boston", "Cairo", "Dublin", "Lima", "Madrid", "Oslo", "Paris", "Rome", "Seoul", "Sydney", "Tokyo"]
ITEMS = ["bags", "bowls", "candles", "chairs", "clocks", "desks", "hats", "lamps", "mugs", "pens", "plates", "rugs"]
WORDINGS = [
    "Hi, this is {name}. Please send {quantity} {item} to {city}.",
    "{name} here, I need {quantity} {item} in {city}.",
    "Can you ship {quantity} {item} to {city}? Thanks, {name}",
    "Our {city} office is out of {item}. We want {quantity}. - {name}",
    "I'm {name} from {city} and I'd like {quantity} {item}.",
    "{quantity} {item} for {name}, delivery in {city} please.",
]

rng = random.Random(0)
with Path(__file__).with_name("orders.csv").open("w", newline="") as file:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["message", "order"])
    for _ in range(ROWS):
        order = {
            "name": rng.choice(NAMES),
            "item": rng.choice(ITEMS),
            "quantity": rng.randint(2, 40),
            "city": rng.choice(CITIES),
        }
        writer.writerow([rng.choice(WORDINGS).format(**order), json.dumps(order)])
