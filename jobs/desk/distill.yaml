# Distillation on SVAMP, whose SVAMP.json (github.com/arkilpatel/SVAMP) goes in jobs/data/.
# docs/results.md sets it beside ReST: the same job with `method=rest roles='{generator: {system: Be brief.}}'`.
model: HuggingFaceTB/SmolLM2-135M-Instruct
env: math
tasks:
  train: {path: ../data/SVAMP.json, limit: 480}  # the first 200 are the eval set's, and are left out
  eval: {path: ../data/SVAMP.json, limit: 200}
method: distill
rounds: 1
sampling: {samples: 4, max_tokens: 64}
roles:
  generator: {system: Be brief.}
  teacher: {model: HuggingFaceTB/SmolLM2-1.7B-Instruct}
engine: {kind: transformers}
