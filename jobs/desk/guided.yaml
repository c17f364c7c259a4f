# Guided-ReST on three-number Countdown, with a model of a million parameters trained from scratch. For a laptop.
architecture:
  model_type: llama
  num_hidden_layers: 4
  hidden_size: 128
  intermediate_size: 384
  num_attention_heads: 4
  max_position_embeddings: 128
  tie_word_embeddings: true
env: {name: countdown, size: 3, numbers: [1, 15], targets: [5, 60], format: compact, max_nodes: 4}
tasks:
  train: {path: generated, split: train, limit: 8000}
  eval:
    seen: {path: generated, split: test_seen, limit: 1000}
    unseen: {path: generated, split: test_unseen, limit: 500}
warm_start:
  tasks: {path: generated, split: warm_start, limit: 11000}
  learning_rate: 3.0e-3
  epochs: 9
roles:
  generator: {system: ""}
method: guided
rounds: 2
sampling: {samples: 1, max_tokens: 96, temperature: 1.0}
evaluation: {token_budgets: [24, 36, 48, 60, 72, 96]}
train: {full: true, data: round, learning_rate: 1.0e-3, epochs: 2, batch_size: 64, micro_batch_tokens: 2048}
engine: {kind: transformers, max_batch: 256}
