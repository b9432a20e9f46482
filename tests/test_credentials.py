from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from structclip.cli.main import main
from structclip.credentials import encode_credentials, redact_message, redact_uri
from structclip.storage import StoragePath

# The markers are what a leak is recognized by.
secrets = st.tuples(*[st.text("/@:?#&=+[] 1", max_size=4)] * 3).map(lambda parts: "{}QQ{}ZZ{}".format(*parts))


@settings(derandomize=True, max_examples=500)
@given(secrets, st.sampled_from(["http://user:{}@host:5000/path", "postgresql://u:{}@host/db?sslmode=require"]))
def test_a_password_is_removed_whatever_it_holds(password, template):
    uri = template.format(password)
    for text in (redact_uri(uri), redact_message(f"cannot reach {uri}", [uri])):
        assert "QQ" not in text and "ZZ" not in text


@settings(derandomize=True, max_examples=500)
@given(secrets, st.sampled_from(["https://host/a.jpg?token={}", "https://{}@host/a.jpg", "s3://key:{}@bucket/a"]))
def test_a_token_is_removed_whatever_it_holds(token, template):
    redacted = redact_uri(template.format(token))
    assert "QQ" not in redacted and "ZZ" not in redacted


@pytest.mark.parametrize("password", ["a/b", "a@b", "a#b?c", "12/x", "a b"])
def test_a_typed_password_reaches_the_right_host(password):
    uri = encode_credentials(f"http://user:{password}@host:5000/path")
    parts = urlsplit(uri)
    assert (parts.hostname, parts.port, unquote(parts.password)) == ("host", 5000, password)
    assert encode_credentials(uri) == uri and redact_uri(uri) == "http://host:5000/path"


@pytest.mark.parametrize(
    "uri", ["sqlite:////runs/a@b/mlflow.db", "s3://bucket/runs/a", "runs/a:b@c", "models:/shapes@best"]
)
def test_an_address_without_credentials_is_unchanged(uri):
    assert redact_uri(uri) == encode_credentials(uri) == uri


def test_a_storage_path_is_printed_without_its_credentials():
    assert str(StoragePath.from_uri("s3://key:se/cr+et@bucket/runs?region=us-east-1")) == "s3://bucket/runs"


def test_a_usage_error_does_not_repeat_a_password(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--data", "a", "--out", "b", "http://user:hun/ter2@host"])
    assert "hun" not in capsys.readouterr().err
