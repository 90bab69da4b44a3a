"""OpenAI's Embeddings API."""

from base64 import b64encode
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator

from maskwright.pooling.request import PoolingOutput, PoolingRequest
from maskwright.server.protocols.pooling.body import MAX_TEXTS, PoolingBody, usage
from maskwright.server.reading import Items
from maskwright.server.transport import encode_json

_TOKEN_IDS = (
    "send text, not token ids: those of another tokenizer would give wrong vectors. "
    "In LangChain, use OpenAIEmbeddings(check_embedding_ctx_length=False)"
)

_Texts = Annotated[Items[Annotated[str, Field(min_length=1)]], Field(min_length=1, max_length=MAX_TEXTS)]


class EmbeddingsBody(PoolingBody):
    pooling_task = "embed"
    flag = "--embedding-model"

    input: _Texts
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = None

    @field_validator("input", mode="before", json_schema_input_type=str | _Texts)
    @classmethod
    def _one_text_or_many(cls, given: Any) -> Any:
        match given:
            case str():
                return [given]
            case [int(), *_] | [[int(), *_], *_]:
                raise ValueError(_TOKEN_IDS)
        return given

    def request(self) -> PoolingRequest:
        return PoolingRequest(
            self.input, truncate_prompt_tokens=self.truncate_prompt_tokens, dimensions=self.dimensions
        )

    def reply(self, model_name: str, output: PoolingOutput) -> bytes:
        # One call for all the vectors would hold the GIL, and so pause every stream, for up to seconds.
        data = b",".join(
            encode_json({"object": "embedding", "index": index, "embedding": self._encoded(vector)})
            for index, vector in enumerate(output.values)
        )
        reply = b'{"object":"list","model":%b,"data":[%b],"usage":%b}'
        return reply % (encode_json(model_name), data, encode_json(usage(output)))

    def _encoded(self, vector: NDArray[np.float32]) -> str | list[float]:
        is_base64 = self.encoding_format == "base64"
        return b64encode(vector.astype("<f4").tobytes()).decode() if is_base64 else vector.tolist()
