# Learns three kinds of generated task at once. The exam is never trained on, so it shows what is forgotten.
model: HuggingFaceTB/SmolLM2-135M-Instruct
rounds: 1
sampling: {samples: 3}
tasks:
  train:
    - {path: sums.csv, env: math, system: Be brief., max_tokens: 40, weight: 2}
    - {path: programs.jsonl, env: code, max_tokens: 64}
    - path: words.csv
      env: capitals.py:Capitals
      template: "In capitals: {{ question }}"
      examples: [{question: apple, response: APPLE}, {question: chair, response: CHAIR}]
      max_tokens: 8
  eval:  # a set with the name of a training source takes its settings
    sums: sums-test.csv
    programs: programs-test.jsonl
    words: words-test.csv
    exam: {path: exam.csv, env: choice, system: Reply with one letter., max_tokens: 24}
