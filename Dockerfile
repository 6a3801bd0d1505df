FROM python:3.14-slim-trixie

# g++ lets long runs compile their update. Without it they run uncompiled.
RUN apt-get update && apt-get install -y --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/offrl
COPY pyproject.toml README.md LICENSE ./
COPY configs configs
COPY offrl_torch offrl_torch
RUN pip install --no-cache-dir . && useradd --create-home --uid 1000 offrl && install -d -o offrl /home/offrl/runs

USER 1000
WORKDIR /home/offrl
ENTRYPOINT ["offrl"]
CMD ["train", "algo=pspi"]
