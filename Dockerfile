FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path host --root /usr/local

FROM debian:bookworm-slim
# Agents' commands run in this image, so add the programs that they need.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 873 --create-home --home-dir /var/lib/tackroom tackroom
COPY --from=build /usr/local/bin/tackroom /usr/local/bin/
USER tackroom
WORKDIR /var/lib/tackroom
ENV TACKROOM_HOME=/var/lib/tackroom/home
VOLUME /var/lib/tackroom
EXPOSE 8737
# tini collects the processes that a command leaves behind.
ENTRYPOINT ["tini", "--", "tackroom"]
CMD ["serve", "--listen", "0.0.0.0:8737"]
