-- The report's counts of episodes and tokens, and for errors one of their messages.
SELECT
    round, reported_stage AS stage, role, label, outcome, parent_id IS NULL AS first,
    count(*) AS n, sum(prompt_tokens) AS prompt_tokens, sum(completion_tokens) AS completion_tokens,
    min(clip(feedback, 300)) FILTER (outcome = 'error') AS error
FROM episodes
GROUP BY ALL
ORDER BY ALL
