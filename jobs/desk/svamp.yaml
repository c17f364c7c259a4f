# ReST on SVAMP, whose SVAMP.json (github.com/arkilpatel/SVAMP) goes in jobs/data/.
model: HuggingFaceTB/SmolLM2-360M-Instruct
env: math
tasks:
  train: ../data/SVAMP.json  # the first 300 are the eval set's, and are left out
  eval: {path: ../data/SVAMP.json, limit: 300}
rounds: 1
tasks_per_round: 400
sampling: {samples: 4, max_tokens: 160}
evaluation: {max_tokens: 256}  # room for the untrained model to finish, so that brevity is no gain
roles:
  generator: {system: Be brief.}
engine: {kind: transformers}
