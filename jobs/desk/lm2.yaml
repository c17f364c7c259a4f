# LM² on two-step word problems, for a laptop. The lessons are synthetic: Socratic solutions, and errors planted in them.
model: HuggingFaceTB/SmolLM2-135M-Instruct
env: math
tasks:
  train: ../data/two_steps_train.jsonl
  validation: {path: ../data/two_steps_train.jsonl, limit: 8}
  eval: ../data/two_steps_eval.jsonl
# So small a model answers a sub-question by repeating the answer before it, until it is taught not to.
warm_start: {tasks: ../data/two_steps_solver.jsonl}
method: {name: lm2, concepts: false, max_steps: 2, retries: 1}
rounds: 1
tasks_per_round: 32
sampling: {samples: 1, max_tokens: 48}
verifier: {max_tokens: 96}
evaluation: {procedures: [plain, planted]}
roles:
  generator: {system: Be brief.}
  decomposer: {system: Ask the next question.}
  verifier: {system: Mark the solution.}
train: {learning_rate: 1.0e-3}
engine: {kind: transformers, max_batch: 128}
