"""Feature expressions, the values of `--features`: parsing them, and building their transformers.

chain = union {"," union}
union = term {"+" term}
term  = NAME [":" ARGUMENT] | "(" chain ")"
"""

import difflib
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from sklearn.base import BaseEstimator
from sklearn.pipeline import FeatureUnion, make_pipeline
from sklearn.utils import get_tags

from nearkin.features.base import FeatureTransformer
from nearkin.features.images.pixels import Pixels
from nearkin.features.registry import ALIASES, FEATURES
from nearkin.features.scaling import Standardize
from nearkin.runtime.errors import InputError

type DataType = Literal["images", "vectors", "sparse", "text"]

DATA_TYPE_DESCRIPTIONS = {"images": "images", "vectors": "numeric rows", "sparse": "sparse rows", "text": "text"}
MAX_EXPRESSION_LENGTH = 1000
MAX_NESTING_DEPTH = 8


@dataclass(frozen=True)
class Term:
    token: str
    steps: list[FeatureTransformer]


@dataclass(frozen=True)
class Chain:
    """Nodes that are applied in sequence."""

    children: list[Node]


@dataclass(frozen=True)
class Union:
    """Nodes that receive the same input, and whose outputs are concatenated."""

    children: list[Node]


type Node = Term | Chain | Union


def make_steps(expression: str, input_type: DataType = "images", *, device: str | None = None) -> list[BaseEstimator]:
    """Build the unfitted transformers of an expression such as "deskew,hog+color,pca:100".

    Parameters
    ----------
    expression : str
        A comma chains steps, a plus sign concatenates their outputs and binds more tightly, and parentheses group.
    input_type : {"images", "vectors", "sparse", "text"}, default="images"
        The input of the first step. A step that cannot take its input raises `InputError`.
    device : {"cpu", "cuda", "cuda:N"}, optional
        Where pretrained networks run.

    Returns
    -------
    list of transformers
        The last one returns rows of shape (n, d).
    """
    if input_type not in DATA_TYPE_DESCRIPTIONS:
        raise InputError(f"input_type must be one of {list(DATA_TYPE_DESCRIPTIONS)}, got {input_type!r}.")
    steps, _ = _Builder(expression, device).build_flattened(_Parser(expression).parse_expression(), input_type)
    return steps


def requires_fit(step: BaseEstimator) -> bool:
    """Return whether `step` depends on its training rows. Leading steps that do not can run once for all folds."""
    return isinstance(step, FeatureUnion) or get_tags(step).requires_fit


def requires_labels(step: BaseEstimator) -> bool:
    """Return whether `step`, or a step nested in it, is supervised, and so would hide label errors from an audit."""
    return any(getattr(part, "requires_labels", False) for part in (step, *step.get_params().values()))


def requires_text(expression: str) -> bool:
    """Return whether the first step of `expression` takes text."""
    return any(step.requires_text for step in _iterate_input_steps(_Parser(expression).parse_expression()))


def get_decode_size(expression: str) -> int | None:
    """Return the shorter side to which image files may be reduced, or None if all images must have the same shape."""
    sizes = [step.decode_size for step in _iterate_input_steps(_Parser(expression).parse_expression())]
    return None if None in sizes else max(filter(None, sizes))


def _iterate_input_steps(node: Node) -> Iterator[FeatureTransformer]:
    """Yield the steps that receive the input of `node`."""
    match node:
        case Term(steps=steps):
            yield steps[0]
        case Chain(children):
            yield from _iterate_input_steps(children[0])
        case Union(children):
            for child in children:
                yield from _iterate_input_steps(child)


def _make_expression_error(expression: str, problem: str) -> InputError:
    return InputError(f'In the features "{expression}": {problem}.')


class _Parser:
    """A recursive descent parser for the grammar in the module's docstring."""

    def __init__(self, expression: str) -> None:
        if len(expression) > MAX_EXPRESSION_LENGTH:
            raise InputError(
                f"A feature expression may have at most {MAX_EXPRESSION_LENGTH:,} characters, got {len(expression):,}."
            )
        self._expression = expression
        self._tokens = deque(token.strip() for token in re.split(r"([,+()])", expression) if token.strip())

    def parse_expression(self) -> Node:
        node = self._parse_chain(depth=0)
        if self._tokens:
            raise self._make_syntax_error("a comma or a plus sign")
        return node

    def _parse_chain(self, depth: int) -> Node:
        children = [self._parse_union(depth)]
        while self._accept_token(","):
            children.append(self._parse_union(depth))
        return Chain(children)

    def _parse_union(self, depth: int) -> Node:
        children = [self._parse_term(depth)]
        while self._accept_token("+"):
            children.append(self._parse_term(depth))
        return Union(children) if len(children) > 1 else children[0]

    def _parse_term(self, depth: int) -> Node:
        if self._accept_token("("):
            if depth == MAX_NESTING_DEPTH:
                raise _make_expression_error(self._expression, f"parentheses may nest at most {MAX_NESTING_DEPTH} deep")
            node = self._parse_chain(depth + 1)
            if not self._accept_token(")"):
                raise self._make_syntax_error("')'")
            return node
        if not self._tokens or self._tokens[0] in (",", "+", ")"):
            raise self._make_syntax_error("a name")
        token = self._tokens.popleft()
        return Term(token, self._build_named_steps(token))

    def _build_named_steps(self, token: str) -> list[FeatureTransformer]:
        name, colon, argument = (part.strip() for part in token.partition(":"))
        name = ALIASES.get(name.lower(), name.lower())
        if name not in FEATURES:
            suggestion = "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(name, FEATURES, n=1))
            raise InputError(f'There is no feature "{name}".{suggestion} The features are {", ".join(FEATURES)}.')
        spec = FEATURES[name]
        if not colon:
            return spec.build_steps()
        if spec.parse_argument is None:
            raise _make_expression_error(self._expression, f"{name} takes no argument")
        try:
            value = spec.parse_argument(argument)
        except ValueError as error:
            problem = f'"{argument}" is not a valid argument for {name} ({spec.summary})'
            raise _make_expression_error(self._expression, problem) from error
        return spec.build_steps(value)

    def _accept_token(self, token: str) -> bool:
        """Consume `token` if it is next."""
        is_next = bool(self._tokens) and self._tokens[0] == token
        if is_next:
            self._tokens.popleft()
        return is_next

    def _make_syntax_error(self, expected: str) -> InputError:
        location = f'before "{self._tokens[0]}"' if self._tokens else "at the end"
        return _make_expression_error(self._expression, f"expected {expected} {location}")


@dataclass(frozen=True)
class _Builder:
    """Converts nodes to transformers. Each `build` method returns the steps and the type of their output."""

    expression: str
    device: str | None

    def build_flattened(self, node: Node, input_type: DataType) -> tuple[list[BaseEstimator], DataType]:
        steps, output_type = self._build_node(node, input_type)
        return ([*steps, Pixels()], "vectors") if output_type == "images" else (steps, output_type)

    def _build_node(self, node: Node, input_type: DataType) -> tuple[list[BaseEstimator], DataType]:
        match node:
            case Term():
                return self._build_term(node, input_type)
            case Chain():
                return self._build_chain(node, input_type)
            case Union():
                return self._build_union(node, input_type)

    def _build_chain(self, chain: Chain, data_type: DataType) -> tuple[list[BaseEstimator], DataType]:
        steps = []
        for child in chain.children:
            child_steps, data_type = self._build_node(child, data_type)
            steps += child_steps
        return steps, data_type

    def _build_union(self, union: Union, input_type: DataType) -> tuple[list[BaseEstimator], DataType]:
        """Scale each dense part to a total variance of 1. Sparse parts already have rows of unit norm."""
        parts = []
        union_type: DataType = "vectors"
        for number, child in enumerate(union.children, 1):
            steps, output_type = self.build_flattened(child, input_type)
            if output_type == "sparse":
                union_type = "sparse"
            else:
                steps.append(Standardize(mean=None, deviation="row"))
            parts.append((f"part{number}", make_pipeline(*steps)))
        return [FeatureUnion(parts)], union_type

    def _build_term(self, term: Term, data_type: DataType) -> tuple[list[BaseEstimator], DataType]:
        for step in term.steps:
            if requirement := _find_unmet_requirement(step, data_type):
                problem = f"{term.token} requires {requirement}, but its input is {DATA_TYPE_DESCRIPTIONS[data_type]}"
                raise _make_expression_error(self.expression, problem)
            if step.supports_device:
                step.set_params(device=self.device)
            if step.returns_sparse:
                data_type = "sparse"
            elif not (data_type == "images" and step.preserves_images):
                data_type = "vectors"
        return list(term.steps), data_type


def _find_unmet_requirement(step: FeatureTransformer, input_type: DataType) -> str | None:
    """Describe the input that `step` requires, or return None if `input_type` satisfies it."""
    if step.requires_images:
        return None if input_type == "images" else "images"
    if step.requires_text:
        return None if input_type == "text" else "text"
    if input_type == "text":
        return "numeric rows (put tfidf or sentence before it)"
    if input_type == "sparse" and not step.accepts_sparse:
        return "dense rows (put pca before it)"
    return None
