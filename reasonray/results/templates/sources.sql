-- How many examples each role got from each stage.
SELECT examples.round, examples.role, reported_stage AS stage, label, count(*) AS n
FROM examples JOIN episodes USING (episode_id)
GROUP BY ALL
ORDER BY ALL
