"""Proofs that no write leaves its region: the verdict on a request, and then its bursts."""

from amaranth import C, Cat, Mux, Signal

from openrdma.abi.tables import PAGE_BITS
from openrdma.abi.wire import Opcode
from openrdma_rtl.layouts import FLAG_BYTES, SIZE, ArrivalKind, Location, Request
from openrdma_rtl.lib.bits import low_mask, struct
from openrdma_rtl.lib.stream import fired
from openrdma_rtl.receive.protection import Protection
from openrdma_rtl.translation import PageWalk

from .harness import differ, implies
from .proof import TINY, Edit, Fault, Proof

_PAGE = 1 << PAGE_BITS
_LARGEST_PAGE = 9
_LARGEST_MTU = 4
_ASKED = ("kind", "qp", "opcode", "va", "rkey", "size")


def _watched(item):
    return item.timestamp[0]


def protection(h):
    """`asked` is any one request, among any others. The tables hold anything."""
    block = Protection(TINY)
    form = h.add("protection", block)
    check = form.child("regions")
    asked, request = h.fixed("asked", Request), h.source("request", block.i).p
    h.assume(
        (asked.kind == ArrivalKind.WRITE)
        & implies(_watched(request), ~differ(request, asked, *_ASKED))
    )
    h.sink("arrival", block.o)
    h.m.d.comb += block.settings.eq(h.free("settings", block.settings.shape()))
    qp, region = form.entry("qp_table", asked.qp), check.entry("region_table", asked.rkey)
    h.assume((qp.mtu <= _LARGEST_MTU) & (region.page_size <= _LARGEST_PAGE))

    flag = h.named(
        "flag", qp.flag_mode & (asked.opcode == Opcode.WRITE_ONLY_IMM) & (asked.size == 0)
    )
    writes = flag | asked.size.any()
    extent = h.named("extent", Mux(flag, FLAG_BYTES - 1, (asked.size - 1)[:SIZE]))
    end = h.named("last_byte", asked.va + extent)
    permitted = (region.key == asked.rkey) & (region.pd == qp.pd) & region.remote_write
    inside = h.named("inside", permitted & (asked.va >= region.first) & (end <= region.last))
    page = h.named("page", ((asked.va[PAGE_BITS:] >> region.page_size) + region.page_bias)[:4])
    misaligned, too_long = flag & asked.va[:2].any(), asked.size > 256 << qp.mtu

    def locates(at):
        return (
            (at.page == page)
            & (at.offset == asked.va[:21])
            & ~differ(at, region, "page_size", "tag")
        )

    def describes(item):
        same = ~differ(item, asked, "kind", "size")
        return same & (item.flag == flag) & implies(too_long, item.invalid)

    arrival = block.o.p
    out = block.o.valid & _watched(arrival)
    h.promise("no_write_outside_its_region", implies(out & writes & ~arrival.denied, inside))
    h.promise("no_flag_across_words", implies(out & misaligned, arrival.denied))
    h.promise("denied_only_with_cause", implies(out & inside & ~misaligned, ~arrival.denied))
    h.promise("size_is_kept_and_checked", implies(out, describes(arrival)))
    h.promise("location_is_of_the_address", implies(out, locates(arrival.location)))
    at_the_top = end == (1 << 64) - 1
    h.cover("last_byte_of_the_address_space", out & at_the_top & ~arrival.denied & ~arrival.invalid)
    h.cover("denied_by_one_byte", out & arrival.denied & permitted & (end == region.last + 1))

    def stage(name, pipeline, number, carrier, *holds):
        here = pipeline(f"valid_{number}") & _watched(pipeline(f"{carrier}_{number}"))
        h.lemma(f"{name}_{number}", implies(here, *holds))

    qps = {1: form.read("qp_table"), 2: form("qp_2")}
    for n in (1, 2):
        same, item = ~differ(form(f"request_{n}"), asked, *_ASKED), check(f"item_{n}")
        stage("request", form, n, "request", same, qps[n] == qp)
        stage("item", check, n, "item", describes(item), item.denied == misaligned)
    stage(
        "form", form, 2, "request", form("flag_2") == flag, implies(too_long, form("too_long_2")),
        form("extent_2") == (asked.size - 1)[:SIZE],
    )  # fmt: skip
    access = check("access_1")
    stage(
        "access", check, 1, "item", access.va == asked.va, access.key == asked.rkey,
        access.pd == qp.pd, ~access.any_pd, check("end_1") == end,
        check.read("region_table") == region,
    )  # fmt: skip
    stage(
        "checks",
        check,
        2,
        "item",
        check("checks_2").all() == inside,
        locates(check("o__payload").location),
    )


def page_walk(h):
    """Any run of transfers of up to 4 KiB. The watched ones are all `at` with `size`."""
    block = PageWalk(TINY, struct(watched=1))
    inside = h.add("page_walk", block)
    at, size, given = (
        h.fixed("at", Location),
        h.fixed("size", SIZE),
        h.source("transfer", block.i).p,
    )
    h.assume((at.page_size <= _LARGEST_PAGE) & (size <= _PAGE))
    h.assume(implies(given.item.watched, given.location == at, given.size == size))
    h.sink("burst", block.o)

    # The bytes that have gone before this burst, counted from the bursts themselves.
    burst, done = block.o.p, Signal(SIZE, name="bytes_done")
    out = block.o.valid & burst.item.watched
    with h.m.If(fired(block.o)):
        h.m.d.sync += done.eq(Mux(burst.last, 0, burst.size))

    def entry_and_address(skipped):
        mask = low_mask(at.page_size + PAGE_BITS, 22)
        offset = ((at.offset & mask) + skipped)[:22]
        entry = inside.entry("page_table", at.page + (offset & ~mask).any())
        return entry, Cat(C(0, PAGE_BITS), entry.frame) | (offset & mask)

    entry, address = entry_and_address(done)
    ends = done + burst.size
    h.promise(
        "burst_is_at_its_bytes_page", implies(out, burst.address == address, burst.skipped == done)
    )
    h.promise("burst_stays_in_4_kib", implies(out, burst.address[:PAGE_BITS] + burst.size <= _PAGE))
    h.promise("bursts_add_up", implies(out, Mux(burst.last, ends == size, ends < size)))
    h.promise("page_of_another_tag_fails", implies(out, burst.mapped == (entry.tag == at.tag)))
    h.cover(
        "second_burst_in_the_next_page", out & ~burst.first & burst.mapped & (at.page_size == 9)
    )

    room = _PAGE - at.offset[:PAGE_BITS]
    first, last, waiting = inside("first"), inside("last"), inside("looked_up__valid")
    second_next, watched = inside("second_next"), inside("item").watched
    entry, _ = entry_and_address(Mux(first, 0, room))
    later = Cat(C(0, PAGE_BITS), at.offset[PAGE_BITS:] + 1)[:21]
    held = inside("at")
    h.lemma(
        "transfer_is_held",
        implies(
            (waiting | second_next) & watched,
            ~differ(held, at, "page", "page_size", "tag"),
            held.offset == Mux(first, at.offset, later),
            inside("room") == room,
            inside("rest") == Mux(first, size, size - room)[:SIZE],
            Mux(first, last == (size <= room), size > room),
            implies(waiting, inside.read("page_table") == entry),
        ),
    )
    h.lemma(
        "two_bursts_at_most",
        implies(waiting, first | last, ~second_next) & implies(second_next, first, ~last),
    )
    halfway = second_next | (waiting & ~first)
    unfinished = Mux(block.o.valid, ~burst.last, done.any())
    h.lemma(
        "second_follows_first",
        implies(halfway & watched, unfinished) & implies(~halfway, ~unfinished),
    )
    sent = Mux(block.o.valid, burst.size, done)
    h.lemma(
        "first_fills_its_page",
        implies(halfway & watched, sent == room, implies(block.o.valid, done == 0)),
    )
    h.lemma("first_is_first", implies(block.o.valid & ~burst.last, burst.item.watched == watched))


PROOFS = (
    Proof(
        protection,
        faults=(
            Fault(
                Edit("translation.py", "p.end <= region.last", "p.end[:64] <= region.last"),
                "no_write_outside_its_region",
            ),
        ),
        depth=8,
        induction=1,
    ),
    Proof(
        page_walk,
        faults=(
            Fault(
                Edit("translation.py", "i.p.size <= _BOUNDARY", "i.p.size <= _BOUNDARY + 1"),
                "burst_stays_in_4_kib",
            ),
        ),
        depth=8,
        induction=2,
    ),
)
