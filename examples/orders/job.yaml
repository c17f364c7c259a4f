# Orders out of customers' messages. orders.csv is generated, by generate.py.
model: HuggingFaceTB/SmolLM2-135M-Instruct
env: json
tasks: orders.csv
rounds: 1
tasks_per_round: 64
sampling: {max_tokens: 48}
