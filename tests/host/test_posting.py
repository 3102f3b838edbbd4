import pytest

from openrdma.abi import tables, token
from openrdma.verbs import ArgumentError, Cause, DriverError, QpError
from tests.host.fake_device import Host


def set_status(host, qp, **fields):
    address = host.device.entry(tables.QP, qp.index)["status_line"] * 16
    host.device.store(address, token.STATUS_LINE.encode(**fields))


@pytest.mark.parametrize("length", [0, 1, (1 << 20) - 1, 1 << 20, (3 << 20) + 5])
def test_a_write_covers_exactly_its_bytes_and_completes(length):
    host = Host()
    qp, region = host.connected(status_line=None, start_messages=0xFFFF_FFFF), host.region(1024)
    work = qp.write(region, region.address + 3, length, 0x77, 0x9001)
    covered = 0
    for offset, value in host.device.doorbells:
        context = host.device.entry(tables.CONTEXT, offset // 256)
        assert context["src_base"] == region.address + 3 + covered
        assert (context["dst_base"], context["rkey"]) == (0x9001 + covered, 0x77)
        covered += token.PUT_TOKEN.unpack(value)["length"] * context["unit"]
    assert covered == length and not work.done
    set_status(host, qp, completed=len(host.device.doorbells) - 1)
    work.wait()
    assert not host.device.entry(tables.CONTEXT, offset // 256)["valid"]


def test_posting_waits_for_credits():
    host = Host()
    qp = host.connected(status_line=None, queue_depth=2)
    context = host.context(qp, host.region())
    qp.post(context, token.put_signal(0, 0, 1))
    host.device.on_sleep = lambda: host.device.now > 9000 and set_status(host, qp, consumed=2)
    qp.post(context, token.put(0, 0, 1))
    assert host.device.now > 9000 and len(host.device.doorbells) == 2


def test_an_error_fails_only_the_writes_that_had_not_completed():
    host = Host()
    qp, region = host.connected(status_line=None), host.region()
    first, second = (qp.write(region, region.address, 8, 1, 0) for _ in range(2))
    set_status(host, qp, consumed=2, completed=1, error=Cause.REMOTE_ACCESS)
    assert (first.cause, second.cause) == (Cause.NONE, Cause.REMOTE_ACCESS)
    with pytest.raises(QpError, match="REMOTE_ACCESS"):
        second.wait()
    with pytest.raises(QpError):
        qp.write(region, region.address, 8, 1, 0)


def test_destroy_ends_the_writes_in_flight():
    host = Host()
    qp, region = host.connected(status_line=None), host.region()
    work = qp.write(region, region.address, 8, 1, 0)
    host.nic.destroy_qp(qp)
    assert work.done and work.cause == Cause.STOPPED


def test_a_bad_write_rings_nothing():
    host = Host()
    region = host.region()
    with pytest.raises(DriverError, match="the GPU's"):
        host.connected().write(region, region.address, 8, 1, 0)
    with pytest.raises(ArgumentError, match="not all in the source"):
        host.connected(status_line=None).write(region, region.address + 1, 4096, 1, 0)
    assert host.device.doorbells == []
