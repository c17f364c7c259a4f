-- Gives a row if any example of a role offers tools, or holds a tool's result.
SELECT 1
FROM examples
WHERE role = $role AND list_has_any([message.role FOR message IN messages], ['tools', 'tool'])
LIMIT 1
