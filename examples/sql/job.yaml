# Text to SQL, graded by the reward function beside this file.
model: HuggingFaceTB/SmolLM2-135M-Instruct
env: reward.py:reward
tasks: {train: train.csv, eval: eval.csv}
rounds: 1
sampling: {samples: 8, max_tokens: 48}
roles:
  generator:
    system: >-
      Reply with one SQLite query. The tables are
      authors(id, name, country) and books(id, title, author_id, year, pages).
    examples:
      - question: Which books came out in 1987?
        response: SELECT title FROM books WHERE year = 1987;
      - question: How many authors are from Japan?
        response: SELECT COUNT(*) FROM authors WHERE country = 'Japan';
