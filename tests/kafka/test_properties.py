"""Clients' properties files as people write them, and addresses. test_broker.py logs in with such files."""

import pytest

import obsdk
from obsdk_kafka.read.broker.properties import client_settings
from support import certificates, free_port

MODULE = "org.apache.kafka.common.security.plain.PlainLoginModule required"
HEAD = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n"
PLAIN = f'{HEAD}sasl.jaas.config={MODULE} username="ann" password="hunter2";\n'


def settings(tmp_path, content):
    (file := tmp_path / "client.properties").write_bytes(content if isinstance(content, bytes) else content.encode())
    return client_settings(str(file))


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    certificates.write(directory := tmp_path_factory.mktemp("stores"), "client")
    return directory


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.replace("\n", "\r\n"),
        "\ufeff" + PLAIN,
        PLAIN.replace("\n", "  \n").replace("protocol=", "protocol : ").replace("SASL_PLAINTEXT", "sasl_plaintext"),
        PLAIN.replace(" username", " \\\n    username").replace(" password", " \\\r\n\tpassword"),
        PLAIN.replace('"', "'"),
        PLAIN.replace('"', ""),
        PLAIN.replace('"', '\\"').replace("username=", "username\\="),
        PLAIN.replace(";", ' /* password="old" */;'),
        f"# Zugang für Ann\n! old\ngroup.id=billing\nkey.deserializer=a.B\nplugin.library.paths=x\n{PLAIN}",
        "security.protocol=SASL_PLAINTEXT\nsasl.mechanisms=PLAIN\nsasl.username=ann\nsasl.password=hunter2",
    ],
)
def test_every_spelling_gives_the_login_and_nothing_else(tmp_path, content):
    login = {"sasl.mechanism": "PLAIN", "sasl.username": "ann", "sasl.password": "hunter2"}
    assert settings(tmp_path, content) == {"security.protocol": "SASL_PLAINTEXT", **login}


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (r"a\\\\b", "a\\b"),
        (r"a\\\"b", 'a"b'),
        (r"\u00fc//x/*y*/", "ü//x/*y*/"),
        ("a; username='b' #c", "a; username='b' #c"),
        (r"a\\tb\\101", "a\tbA"),
    ],
)
def test_a_password_is_unescaped_twice(tmp_path, written, meant):
    found = settings(tmp_path, PLAIN.replace("hunter2", written))
    assert (found["sasl.username"], found["sasl.password"]) == ("ann", meant)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (PLAIN.replace(" password", "\npassword"), "end all but the last with a backslash"),
        (PLAIN.replace("=PLAIN", "=AWS_MSK_IAM"), "sasl.mechanism must be one of"),
        (PLAIN.replace("SASL_PLAINTEXT", '"hunter2"'), "with no quotes"),
        (PLAIN + r"ssl.truststore.location=C:\users\hunter2", "write a backslash as"),
        (PLAIN.encode("utf-16"), "UTF-16"),
        (PLAIN.replace("hunter2", "${file:/hunter2:x}") + "config.providers=file", "config provider"),
        ("security.protocol=SSL\nssl.truststore.location=absent.jks", "absent.jks: No such file"),
        ("security.protocol=SSL\nssl.keystore.key=hunter2", "does not open"),
    ],
)
def test_a_bad_file_is_explained_and_not_quoted(tmp_path, content, cause):
    with pytest.raises(obsdk.InputError, match=f"client.properties: .*{cause}") as raised:
        settings(tmp_path, content)
    assert "hunter2" not in str(raised.value)


def test_a_key_is_the_same_from_every_kind_of_store(tmp_path, stores):
    def inline(name):
        return (stores / name).read_text().replace("\n", " \\\n")

    for lines in (
        f"ssl.keystore.location={stores}/client.pem",
        f"ssl.keystore.location={stores}/client.p12\nssl.keystore.password={certificates.STORE_PASSWORD}",
        f"ssl.keystore.key={inline('client-locked.key')}\nssl.keystore.certificate.chain={inline('client.crt')}\n"
        f"ssl.key.password={certificates.KEY_PASSWORD}",
    ):
        found = settings(tmp_path, f"security.protocol=SSL\n{lines}")
        assert found["ssl.key.pem"] + found["ssl.certificate.pem"] == (stores / "client.pem").read_text()


def test_a_wrong_password_of_a_store_is_named(tmp_path, stores):
    with pytest.raises(obsdk.InputError, match=r"client\.p12 does not open .* check ssl\.keystore\.password"):
        settings(tmp_path, f"security.protocol=SSL\nssl.keystore.location={stores}/client.p12\nssl.keystore.password=x")


@pytest.mark.parametrize(("value", "checked"), [(None, "https"), ("", "none"), ("HTTPS", "https")])
def test_the_host_name_is_checked_unless_the_file_says_not_to(tmp_path, value, checked):
    name = "ssl.endpoint.identification.algorithm"
    assert settings(tmp_path, "security.protocol=SSL\n" + ("" if value is None else f"{name}={value}"))[name] == checked


@pytest.mark.slow
@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("ann:hunter2@{}", "no login"),
        ("{}/hunter2", "no topic"),
        ("{}?sasl.password=hunter2", "settings go in a file"),
        ("{}?seconds=hunter2", "whole number"),
        ("{}?config=absent.properties", "absent.properties: No such file"),
        ("{}", "Connection refused.*check the address"),
    ],
)
def test_a_bad_address_is_explained(address, cause):
    with pytest.raises(obsdk.InputError, match=cause) as raised:
        obsdk.load("kafka://" + address.format(f"127.0.0.1:{free_port()}"))
    assert "hunter2" not in str(raised.value)
