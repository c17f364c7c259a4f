-- One example that a role was trained on.
SELECT messages, input_ids, loss_mask
FROM examples
WHERE role = $role
ORDER BY task_id, example_id
LIMIT 1
