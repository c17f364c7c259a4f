# Group RL on the demo's one-step word problems. For a laptop.
model: HuggingFaceTB/SmolLM2-135M-Instruct
env: math
tasks:
  train: ../data/word_problems_train.jsonl
  validation: {path: ../data/word_problems_validation.jsonl, limit: 24}
  eval: ../data/word_problems_eval.jsonl
method: grpo
rounds: 2
tasks_per_round: 20
sampling: {max_tokens: 48}
roles:
  generator: {system: Be brief.}
engine: {kind: transformers}
