# Tool calls: a warm start on the answers of the Berkeley Function Calling Leaderboard.
# Its BFCL_v4_*.json files and possible_answer/ (github.com/ShishirPatil/gorilla) go in jobs/data/bfcl/.
model: HuggingFaceTB/SmolLM2-135M-Instruct
env: tools
tasks: ../data/bfcl
warm_start: {epochs: 1}
rounds: 0
sampling: {samples: 4, max_tokens: 256, temperature: 0.8}
