"""Ops that cannot live on an NPU."""

from typing import Any

from tilegate.frontends.builder import Tensor
from tilegate.frontends.onnx.host import on_host
from tilegate.frontends.onnx.node import Item, Node
from tilegate.frontends.onnx.registry import op
from tilegate.ir.dtypes import DTYPES

ML = "ai.onnx.ml"


def _hosted(reason: str, *names: str, domain: str = "") -> None:
    @op(*names, domain=domain, on_host=reason, any_value=True)
    def hosted(*inputs: Item, node: Node, **attributes: Any) -> tuple[Tensor | None, ...]:
        return tuple(None if each is None else _folded(each) for each in on_host(node, inputs, reason))


def _folded(result: Tensor) -> Tensor:
    """Work out now a result that is made from constants alone, so that it needs no host."""
    builder = result.builder
    known = builder.constants.is_constant(result) and result.dtype in DTYPES
    return builder.constant(builder.constants.value(result)) if known else result


_hosted("the shape of its result depends on its data", "NonZero", "Unique", "Compress", "NonMaxSuppression")
_hosted("it works on strings", "StringConcat", "StringNormalizer", "StringSplit", "RegexFullMatch")
_hosted("it decodes a file format", "ImageDecoder")
_hosted("it looks keys up in a dictionary", "TfIdfVectorizer")
_hosted("it looks keys up in a dictionary", "LabelEncoder", "OneHotEncoder", "DictVectorizer", domain=ML)
_hosted("it looks keys up in a dictionary", "CategoryMapper", domain=ML)
_hosted("it takes or makes a dictionary", "CastMap", "ZipMap", domain=ML)
_hosted("it has no NPU form", "LinearRegressor", "SVMRegressor", "FeatureVectorizer", domain=ML)
_hosted("it walks decision trees", "TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor", domain=ML)
_hosted("its labels may be strings", "LinearClassifier", "SVMClassifier", domain=ML)
