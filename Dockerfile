# docker build -t letterpress .
# docker build -t names --build-arg MODEL=models/names .    with a model inside, named as for --model
ARG BASE=python:3.14-slim-trixie
ARG MODEL=

FROM ${BASE} AS build
# For a CUDA build: --build-arg TORCH_INDEX=https://pypi.org/simple
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
# To install from a folder of wheels in place of any index
ARG PIP_NO_INDEX=0
ARG PIP_FIND_LINKS=
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PATH=/opt/letterpress/bin:$PATH
WORKDIR /source
COPY constraints.txt .
RUN python3 -m venv /opt/letterpress \
    && pip install --no-deps --constraint constraints.txt --index-url "$TORCH_INDEX" torch
COPY pyproject.toml README.md ./
COPY src/letterpress/__init__.py src/letterpress/py.typed src/letterpress/
COPY model model
COPY service service
COPY weights weights
RUN pip install --constraint constraints.txt .
# Every start also reads this folder. In /cache, an empty volume would hide it.
ENV LETTERPRESS_CACHE_DIR=/opt/letterpress/share/letterpress LETTERPRESS_MODEL=shakespeare,story
RUN letterpress prepare --every-cpu && letterpress prepare --precision int8

FROM ${BASE} AS service
# Python's own image comes without bytecode, which our user could not write.
RUN python3 -m compileall -q -x '/(site-packages|tests?)/' "$(python3 -c 'import os; print(os.path.dirname(os.__file__))')" \
    && useradd --uid 10001 --create-home letterpress && install -d -o letterpress /cache
COPY --from=build /opt/letterpress /opt/letterpress
ENV PATH=/opt/letterpress/bin:$PATH \
    LETTERPRESS_HOST=0.0.0.0 \
    LETTERPRESS_CACHE_DIR=/cache/kernel \
    HF_HOME=/cache/huggingface
USER 10001
WORKDIR /home/letterpress
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s \
    CMD ["python", "-c", "import os, urllib.request as web; web.build_opener(web.ProxyHandler({})).open(f\"http://127.0.0.1:{os.environ.get('LETTERPRESS_PORT') or 8000}/health\")"]
ENTRYPOINT ["letterpress"]
CMD ["serve"]

FROM service AS picking
ARG MODEL
USER root
WORKDIR /context
COPY . .
RUN LETTERPRESS_MODEL="$MODEL" python deploy/pick_models.py /picked && chmod -R a+rX /picked

FROM service AS service-with-model
ARG MODEL
ARG HF_ENDPOINT=https://huggingface.co
ENV LETTERPRESS_MODEL=$MODEL HF_HUB_CACHE=/opt/letterpress/share/hub
COPY --from=picking /picked .
USER root
# For a private model on the hub: --secret id=HF_TOKEN,src=FILE
RUN --mount=type=secret,id=HF_TOKEN \
    HF_TOKEN_PATH=/run/secrets/HF_TOKEN HF_HOME=/tmp/huggingface \
    letterpress prepare --cache-dir /opt/letterpress/share/letterpress \
    && rm -rf /tmp/huggingface && chmod -R a+rX /opt/letterpress/share
USER 10001

FROM service${MODEL:+-with-model}
