-- The first $limit episodes whose columns have the values bound to their names, each with the number of all such.
SELECT episode_id, file, count(*) OVER () AS total
FROM episodes
WHERE true
{% for column in columns %}
    AND {{ column }} = ${{ column }}
{% endfor %}
ORDER BY round, stage, task_id, role, sample
LIMIT $limit
