# A model learns to chain two live tools: eight demonstrations show it the form, and its own successes do the rest.
model: HuggingFaceTB/SmolLM2-135M-Instruct
env: {name: tools, functions: tools.py, reward: "tools.py:grade", max_steps: 3}
tasks: tasks.csv
warm_start: {tasks: shown.jsonl}
rounds: 1
tasks_per_round: 48
sampling: {samples: 4, max_tokens: 48, temperature: 0.8}
