# SMART on one-step word problems, for a laptop. Programs run in the sandbox, which needs Linux.
model: HuggingFaceTB/SmolLM2-135M-Instruct
env: math
tasks:
  train: ../data/word_problems_train.jsonl
  validation: {path: ../data/word_problems_validation.jsonl, limit: 24}
  eval: ../data/word_problems_eval.jsonl
method: smart
rounds: 2
tasks_per_round: 40
sampling: {samples: 3, max_tokens: 48, temperature: 0.8}
roles:
  generator: {system: Be brief.}
engine: {kind: transformers}
