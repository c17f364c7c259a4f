-- The episodes of the same task and round as the episode $id.
SELECT episode_id, parent_id, file
FROM episodes
WHERE (round, task_id) IN (SELECT (round, task_id) FROM episodes WHERE episode_id = $id)
ORDER BY stage, sample
