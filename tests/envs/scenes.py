"""Questions on GQA's scene graphs. Each answer is read from the annotations, and has a reference program."""

from collections import Counter

COLORS = {"brown", "green", "orange", "white"}


def program(*lines):
    return "```python\ndef answer(image):\n" + "".join(f"    {line}\n" for line in lines) + "```"


def questions(graphs):
    everywhere = {thing["name"] for scene in graphs.values() for thing in scene["objects"].values()}
    for image, scene in graphs.items():
        for number, (kind, question, answer, *lines) in enumerate(_about(scene, everywhere)):
            row = {"id": f"{image}-{number}", "image_id": image, "kind": kind, "question": question, "answer": answer}
            yield row | {"response": program(*lines)}


def _about(scene, everywhere):
    things = scene["objects"]
    counts = Counter(thing["name"].removesuffix("s") for thing in things.values())
    for name in sorted(everywhere):
        count = counts[name.removesuffix("s")]
        yield "exists", f"Is there any {name}?", "yes" if count else "no", f'return image.exists("{name}")'
        if count > 1:
            yield "count", f"How many of {name} are there?", count, f'return len(image.find("{name}"))'
    for key, thing in things.items():
        if counts[(name := thing["name"]).removesuffix("s")] > 1:
            continue
        found, attributes = f'image.find("{name}")[0]', thing["attributes"]
        for attribute in [*attributes, "striped"]:
            answer, call = "yes" if attribute in attributes else "no", f'verify_property("{name}", "{attribute}")'
            yield "verify", f"Is the {name} {attribute}?", answer, f"return image.{call}"
        for color in COLORS.intersection(attributes):
            asked = f"What color is the {name}?"
            yield "color", asked, color, f'return image.simple_query("{asked}")'
            labels = f'["purple", "{color}"]'
            yield "choose", f"Is the {name} purple or {color}?", color, f"return {found}.best_text_match({labels})"
        side = "left" if thing["x"] + thing["w"] / 2 < scene["width"] / 2 else "right"
        compared = f'return "left" if {found}.center_x < image.center_x else "right"'
        yield "side", f"On which side is the {name}?", side, compared
        links = [(t["name"], r["name"]) for t in things.values() for r in t["relations"] if r["object"] == key]
        for subject, how in links:
            if [other for _, other in links].count(how) == 1:
                asked = f"What is {how} the {name}?"
                yield "relation", asked, subject, f'return image.simple_query("{asked}")'
