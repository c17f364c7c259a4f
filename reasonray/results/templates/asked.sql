-- One prompt of a role, from its evaluation if it had one.
SELECT turns[1].prompt_ids AS ids
FROM episodes
WHERE role = $role AND len(turns) > 0
ORDER BY NOT evaluates(stage), stage, file, task_id, sample
LIMIT 1
