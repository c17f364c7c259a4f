# Tool calls on the Berkeley Function Calling Leaderboard's files: a warm start on their answers, and a round of ReST.
model: HuggingFaceTB/SmolLM2-135M-Instruct
env: tools
tasks: data/bfcl  # a folder with the BFCL_v4_*.json files and possible_answer/
warm_start: {epochs: 1}
rounds: 1
tasks_per_round: 128
sampling: {samples: 4, max_tokens: 256, temperature: 0.8}
