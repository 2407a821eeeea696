"""KMS's service model, as botocore ships it."""

from base64 import b64decode
from typing import Any

import botocore.session
from botocore.model import ListShape, Shape, StructureShape
from botocore.validate import ParamValidator

Json = dict[str, Any]

MODEL = botocore.session.get_session().get_service_model("kms")
# Any action may fail with these, so the model does not list them.
COMMON_ERRORS = {"AccessDeniedException", "ExpiredTokenException", "ThrottlingException"}


class KmsError(Exception):
    def __init__(self, code: str, message: str = "the mock says no") -> None:
        self.code, self.message = code, message


def check_error(action: str, code: str) -> None:
    listed = {shape.name for shape in MODEL.operation_model(action).error_shapes}
    assert code in listed | COMMON_ERRORS | {"ValidationException"}, f"{action} has no {code}"


def read(message: Json, shape: Shape | None) -> Json:
    """The message with its blobs decoded, if its fields, types and limits are the model's."""
    assert shape is not None
    decoded: Json = decode(message, shape)
    report = ParamValidator().validate(decoded, shape)
    if report.has_errors():
        raise KmsError("ValidationException", report.generate_report())
    return decoded


def decode(value: Any, shape: Shape) -> Any:
    """Also checks maxima and enumerations, which botocore leaves to the server."""
    if isinstance(shape, StructureShape):
        members = shape.members
        return {k: decode(v, members[k]) if k in members else v for k, v in value.items()}
    if isinstance(shape, ListShape):
        value = [decode(item, shape.member) for item in value]
    if shape.type_name == "blob":
        value = b64decode(value, validate=True)
    size = value if isinstance(value, int) else len(value)
    if size > shape.metadata.get("max", size) or value not in shape.metadata.get("enum", [value]):
        raise KmsError("ValidationException", f"{shape.name} is out of range")
    return value
