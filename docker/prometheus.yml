global:
  scrape_interval: 10s

scrape_configs:
  - job_name: ray
    authorization: {credentials_file: /run/secrets/ray-token}  # Ray asks for its token here too
    static_configs:
      - targets: ["ray:8080"]
