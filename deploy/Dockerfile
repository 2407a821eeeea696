# hello-world, for `nitro-cli build-enclave`. Build it from the repository's root:
#
#   docker build -f deploy/Dockerfile -t hello-world .

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
# With a target named, the flag does not reach procedural macros, which cannot be static.
RUN target="$(rustc --print host-tuple)" \
    && RUSTFLAGS="-C target-feature=+crt-static" \
       cargo build --release --locked --target "$target" -p vestibule-hello-world \
    && cp "target/$target/release/hello-world" /hello-world

FROM scratch
COPY --from=build /hello-world /hello-world
COPY enclaver.yaml /etc/enclaver/enclaver.yaml
# nitro-cli does not join ENTRYPOINT with CMD, so the whole command is here.
CMD ["/hello-world", "--manifest", "/etc/enclaver/enclaver.yaml"]
