ARG BASE=python:3.11-slim

FROM $BASE AS build
# The runtimes to add, such as `openvino,qnn`.
ARG EXTRAS=
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY service service
COPY migrations migrations
RUN python -m venv /opt/graphmill \
    && /opt/graphmill/bin/pip install --no-cache-dir --constraint constraints.txt ".${EXTRAS:+[$EXTRAS]}"

FROM $BASE
RUN useradd --uid 10001 --create-home graphmill && install -d -o graphmill /data /blobs
COPY --from=build /opt/graphmill /opt/graphmill
ENV PATH=/opt/graphmill/bin:$PATH GRAPHMILL_DATA_DIR=/data GRAPHMILL_HOST=0.0.0.0
USER 10001
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["graphmill"]
CMD ["serve"]
