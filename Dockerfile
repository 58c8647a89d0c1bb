# Two images: the target `bitcoind`, and the target `app` for web, beat and workers.

FROM python:3.11-slim-bookworm AS base
# One user in both images, so that the app can read the node's cookie.
RUN useradd --uid 10001 --create-home txcoord \
    && install -d -o txcoord -g txcoord /var/lib/bitcoind /run/bitcoind

FROM base AS core-amd64
ADD --checksum=sha256:a681e4f6ce524c338a105f214613605bac6c33d58c31dc5135bbc02bc458bb6c \
    https://bitcoincore.org/bin/bitcoin-core-29.0/bitcoin-29.0-x86_64-linux-gnu.tar.gz /core.tar.gz

FROM base AS core-arm64
ADD --checksum=sha256:7922ac99363dd28f79e57ef7098581fd48ebd1119b412b07e73b1fd19fd0443f \
    https://bitcoincore.org/bin/bitcoin-core-29.0/bitcoin-29.0-aarch64-linux-gnu.tar.gz /core.tar.gz

FROM core-${TARGETARCH} AS core
RUN mkdir /core && tar --extract --file /core.tar.gz --strip-components 1 --directory /core

FROM base AS bitcoind
COPY --from=core /core/bin/bitcoind /core/bin/bitcoin-cli /usr/local/bin/
USER txcoord

FROM base AS app
ENV DJANGO_SETTINGS_MODULE=coordinator_project.settings PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1
COPY requirements.txt /src/
RUN pip install --requirement /src/requirements.txt
COPY . /src/
RUN pip install --no-deps /src
USER txcoord
WORKDIR /home/txcoord
