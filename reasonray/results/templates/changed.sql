-- Two answers to each of $tasks: a wrong one before and a right one after, or for a task that was lost, the reverse.
SELECT list_position($tasks::VARCHAR[], task_id) AS family, episode_id, file
FROM graded
WHERE family IS NOT NULL
QUALIFY 1 = row_number() OVER (
    PARTITION BY round, task_id
    ORDER BY (outcome = 'correct') = (list_contains($gained::VARCHAR[], task_id) = (round > 0)) DESC, sample
)
ORDER BY family, round
