# Group RL on the demo's one-step word problems. For a laptop.
model: HuggingFaceTB/SmolLM2-135M-Instruct
env: math
tasks:
  train: ../data/word_problems_train.jsonl
  validation: ../data/word_problems_validation.jsonl
  eval: ../data/word_problems_eval.jsonl
method: grpo
rounds: 2
grpo: {steps: 12, tasks_per_step: 2, learning_rate: 3.0e-4}
sampling: {max_tokens: 40}
roles:
  generator: {system: Be brief.}
engine: {kind: transformers}
