# A game of several turns, played in the environment beside this file.
model: HuggingFaceTB/SmolLM2-135M-Instruct
env: game.py:Nim
tasks: {train: train.jsonl, eval: eval.jsonl}
rounds: 1
sampling: {samples: 16, max_tokens: 16, temperature: 1.0}
roles:
  generator:
    examples:
      - {question: "Stones left: 18. How many do you take?", response: "2"}
      - {question: "Stones left: 19. How many do you take?", response: "3"}
