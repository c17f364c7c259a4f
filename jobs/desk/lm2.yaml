# LM² on two-step word problems, for a laptop. The lessons are synthetic: Socratic solutions, and errors planted in them.
model: HuggingFaceTB/SmolLM2-135M-Instruct
env: math
tasks:
  train: ../data/two_steps_train.jsonl
  eval: {path: ../data/two_steps_eval.jsonl, limit: 24}
method: {name: lm2, max_steps: 2, retries: 1}
rounds: 1
tasks_per_round: 104
ppo: {steps: 2, tasks_per_step: 8, batch_size: 4, learning_rate: 5.0e-5}
sampling: {samples: 1, max_tokens: 48}
verifier: {max_tokens: 112}
evaluation: {procedures: [plain, planted]}
roles:
  generator: {system: Be brief.}
  decomposer: {system: Ask the next question.}
  verifier: {system: Mark the solution.}
train: {epochs: 1, batch_size: 8, learning_rate: 1.0e-3}
engine: {kind: transformers, max_batch: 128}
