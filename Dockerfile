FROM python:3.12-bookworm AS build
# Empty for the standard torch wheel, which brings CUDA. `--build-arg TORCH_BACKEND=cpu` saves several GB.
ARG TORCH_BACKEND=
WORKDIR /source
COPY . .
RUN python -m venv /opt/venv && pip install uv \
    && uv pip install --python /opt/venv --constraints constraints.txt --compile-bytecode \
        ${TORCH_BACKEND:+--torch-backend $TORCH_BACKEND} .

FROM python:3.12-slim-bookworm
# Triton compiles its kernel launchers at run time, so a GPU needs a C compiler. gcc also brings libgomp.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home maskwright && install --directory --owner maskwright /models
COPY --from=build /opt/venv /opt/venv
USER maskwright
ENV PATH=/opt/venv/bin:$PATH HF_HOME=/models
EXPOSE 8000
ENTRYPOINT ["maskwright", "serve", "--host", "0.0.0.0"]
