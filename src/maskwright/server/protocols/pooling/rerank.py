"""The rerank API that Cohere, Jina and vLLM share."""

import uuid
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from maskwright.pooling.request import PoolingOutput, PoolingRequest
from maskwright.server.protocols.pooling.body import MAX_TEXTS, PoolingBody, usage
from maskwright.server.reading import Items, LenientModel
from maskwright.server.transport import encode_json


class RerankDocument(LenientModel):
    text: str


def _as_object(document: Any) -> Any:
    return {"text": document} if isinstance(document, str) else document


_Document = Annotated[RerankDocument, BeforeValidator(_as_object, json_schema_input_type=str | RerankDocument)]


class RerankBody(PoolingBody):
    pooling_task = "rerank"
    flag = "--reranker-model"

    query: str = Field(min_length=1)
    documents: Items[_Document] = Field(min_length=1, max_length=MAX_TEXTS)
    top_n: int = Field(0, ge=0)
    return_documents: bool = True
    max_tokens_per_doc: int | None = Field(None, ge=1)

    def request(self) -> PoolingRequest:
        texts = [document.text for document in self.documents]
        return PoolingRequest(texts, self.query, self.truncate_prompt_tokens, self.max_tokens_per_doc)

    def reply(self, model_name: str, output: PoolingOutput) -> bytes:
        ranking = (-output.values).argsort(kind="stable")[: self.top_n or None]
        results = [self._result(index, float(output.values[index])) for index in ranking.tolist()]
        head = {"id": f"rerank-{uuid.uuid4().hex}", "model": model_name}
        return encode_json({**head, "results": results, "usage": usage(output)})

    def _result(self, index: int, score: float) -> dict[str, Any]:
        document = {"document": {"text": self.documents[index].text}} if self.return_documents else {}
        return {"index": index, "relevance_score": score, **document}
