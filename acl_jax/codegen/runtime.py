"""The generated code that runs a schedule, and the threads that help it.

The caller deals each phase's tasks out to seats, one a thread, and then works like any helper: it empties its own seat
and then the others'. So it waits only for tasks that have begun, never for a helper that is asleep or has lost its
core. A caller that finds the helpers taken works alone.
"""

import ctypes
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

import numpy as np

from acl_jax.codegen import machine_code
from acl_jax.codegen.ir import Builder, Exit, Number, Value
from acl_jax.codegen.isa.portable import PORTABLE
from acl_jax.codegen.machine import machine_name
from acl_jax.codegen.schedule import Header, Microkernel, Schedule, aligned_empty, kernel_id

MAX_THREADS = 256

_PAUSES, _YIELDS = 200, 500  # A waiting thread spins for microseconds, and then offers its core. A helper then sleeps.
_SPIN_HINTS = {"x86_64": "pause", "aarch64": "isb"}
_MOST_ADDRESSES = 16  # Of a call.
_KERNEL_SLOTS = 2**16

# The board is the memory that the threads share. These are offsets in it, with a cache line for each busy word.
_OWNER, _JOB, _DONE, _LIBC, _SEATS = 0, 8, 128, 256, 512
_SEAT_BYTES = 384
_KERNELS = _SEATS + MAX_THREADS * _SEAT_BYTES  # A hash table of (id, address).
_LIBC_NAMES = ("sched_yield", "pthread_mutex_lock", "pthread_mutex_unlock", "pthread_cond_wait", "pthread_cond_signal")
# In a seat. Its offer is (the threads that may take part) << 32 | (the tasks that are left before its end).
_OFFER, _END, _ASLEEP, _MUTEX, _CONDITION = 0, 8, 16, 128, 256
# In a job.
_REGIONS, _SAMPLES, _FIRST_TASK = 0, 8, 16


class Runtime:
    """`run(buffers, count, data_offset, samples, first_phase, end_phase)` runs a schedule.

    `buffers` is the address of `count` pointers, one for each region, to structures that have the address of their data
    at `data_offset`. XLA's buffers and NumPy's arrays are both such structures.
    """

    def __init__(self) -> None:
        machine_code.load("runtime", PORTABLE, lambda b: _Writer(b).write())
        self._board = machine_code.immortal(aligned_empty(_KERNELS + 16 * _KERNEL_SLOTS).view(np.int64))
        self._board[:] = 0
        self._kernels = self._board[_KERNELS // 8 :].reshape(-1, 2)
        self._loaded: set[Microkernel] = set()
        ctypes.c_int64.from_address(machine_code.address_of("acl_board")).value = self._board.ctypes.data
        self.run = _function("acl_run", 6)
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def prepare(self, schedule: Schedule) -> None:
        """Make the schedule's kernels and threads, where they are new."""
        with self._preparing:
            for kernel in schedule.kernels:
                if kernel not in self._loaded:
                    self._load(kernel)
            while self._threads < schedule.threads:
                seat = self._board.ctypes.data + _SEATS + self._threads * _SEAT_BYTES
                _libc().pthread_mutex_init(ctypes.c_void_p(seat + _MUTEX), None)
                _libc().pthread_cond_init(ctypes.c_void_p(seat + _CONDITION), None)
                helper = _function("acl_help", 1)
                with suppress(RuntimeError):  # Where no more threads are allowed, the others take its tasks.
                    threading.Thread(target=helper, args=(self._threads,), name="acl_jax", daemon=True).start()
                self._threads += 1

    def _load(self, kernel: Microkernel) -> None:
        if len(self._loaded) == _KERNEL_SLOTS - 1:
            raise MemoryError(f"this process has generated {len(self._loaded):,} kernels, which is the limit")
        key = kernel_id(kernel)
        slot = (key >> 1) % _KERNEL_SLOTS
        while self._kernels[slot, 0]:
            slot = (slot + 1) % _KERNEL_SLOTS
        self._kernels[slot, 1], self._kernels[slot, 0] = kernel_address(kernel), key
        self._loaded.add(kernel)

    def _reset(self) -> None:
        self._preparing, self._threads = threading.Lock(), 1
        self._board[: _KERNELS // 8] = 0
        for index, name in enumerate(_LIBC_NAMES):
            self._board[_LIBC // 8 + index] = ctypes.cast(getattr(_libc(), name), ctypes.c_void_p).value or 0


@cache
def kernel_address(kernel: Microkernel) -> int:
    name = f"acl_{type(kernel).__name__}_{kernel_id(kernel):x}"
    machine_code.load(name, kernel.isa, lambda b: kernel.define(b, name))
    return machine_code.address_of(name)


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def _function(name: str, arity: int) -> Callable[..., None]:
    """Its words are declared as pointers, which ctypes converts in half the time of integers."""
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arity)(machine_code.address_of(name))


def header(b: Builder, schedule: Value, name: str) -> Value:
    return b.load(schedule, at=8 * Header._fields.index(name))


class _Writer:
    def __init__(self, b: Builder) -> None:
        self.b = b

    def write(self) -> None:
        for name, arity, body in (
            ("acl_find", 1, self.find),
            ("acl_task", 3, self.task),
            ("acl_take_tasks", 2, self.take_tasks),
            ("acl_share", 3, self.share),
            ("acl_help", 1, self.help),
            ("acl_run", 6, self.run),
        ):
            with self.b.function(name, arity) as arguments:
                self.board = self.b.load(self.b.shared_word("acl_board"))
                body(*arguments)

    def find(self, key: Value) -> None:
        """A kernel's address, or 0."""
        b = self.b
        slot = b.variable(key >> 1)
        with b.forever():
            entry = self.board + _KERNELS + (slot.get() & (_KERNEL_SLOTS - 1)) * 16
            found = b.load(entry)
            with b.when(found.equals(key) | found.equals(0)):
                b.leave(found.equals(key).choose(b.load(entry, at=8), 0))
            slot.add(1)

    def task(self, job: Value, index: Value, thread: Value) -> None:
        """One task of a phase; or, in a batch of more samples than the schedule's, all of it for some of them."""
        b = self.b
        regions, samples = b.load(job, at=_REGIONS), b.load(job, at=_SAMPLES)
        schedule = b.load(regions)
        tile, tasks = header(b, schedule, "samples"), schedule + header(b, schedule, "tasks")
        repeats = samples > tile
        task_count = b.load(schedule + header(b, schedule, "phases"), at=header(b, schedule, "phase_count") * 8)
        task = b.load(job, at=_FIRST_TASK) + index
        call = b.variable(schedule + b.load(tasks, at=repeats.choose(b.integer(0), task) * 8))
        end = schedule + b.load(tasks, at=repeats.choose(task_count, task + 1) * 8)
        sample = (index * tile).at_most(samples - tile)  # The last tile steps back, and writes some results again.
        addresses = b.stack(8 * _MOST_ADDRESSES)
        with b.forever() as leave_if:
            leave_if(call.get() >= end)
            key, address_count, size_count = (b.load(call.get(), at=8 * word) for word in range(3))
            call.add(24)
            with b.loop(0, address_count) as position:
                region, offset, per_sample, per_thread = (b.load(call.get(), at=8 * word) for word in range(4))
                address = b.load(regions, at=region * 8) + offset + sample * per_sample + thread * per_thread
                b.store(addresses, address, at=position * 8)
                call.add(32)
            b.call(b.call("acl_find", key), addresses, call.get())
            call.add(size_count * 8)

    def take_tasks(self, thread: Value, threads: Value) -> None:
        """A job lasts until its tasks are done, so it is read only by a thread that holds one."""
        b = self.b
        with b.loop(0, threads) as step:
            seat = self._seat((thread + step) % threads)
            with b.forever() as leave_if:
                offer = self._read(seat + _OFFER)
                left = offer & 0xFFFFFFFF
                leave_if(left.equals(0) | (thread >= offer >> 32))
                with b.when(self._replace(seat + _OFFER, offer, offer - 1)):
                    b.call("acl_task", b.load(self.board, at=_JOB), b.load(seat, at=_END) - left, thread)
                    b.value(f"atomicrmw add {b.pointer(self.board + _DONE)}, i64 1 seq_cst", np.int64)

    def share(self, job: Value, tasks: Value, most_threads: Value) -> None:
        b = self.b
        threads = most_threads.at_most(tasks)
        with b.when(threads <= 1):
            with b.loop(0, tasks, may_be_empty=True) as index:
                b.call("acl_task", job, index, 0)
            b.leave()
        b.store(self.board, job, at=_JOB)
        b.store(self.board, 0, at=_DONE)
        with b.loop(0, threads) as thread:
            seat, start, end = self._seat(thread), tasks * thread / threads, tasks * (thread + 1) / threads
            b.store(seat, end, at=_END)
            self._write(seat + _OFFER, threads << 32 | end - start)
            with b.when(self._read(seat + _ASLEEP).differs(0)), self._locked(seat):
                self._write(seat + _ASLEEP, 0)
                self._libc("pthread_cond_signal", seat + _CONDITION)
        b.call("acl_take_tasks", 0, threads)
        with self._waiting() as (leave_if, _):
            leave_if(self._read(self.board + _DONE).equals(tasks))

    def help(self, thread: Value) -> None:
        b, seat = self.b, self._seat(thread)

        def has_work() -> Value:
            return (self._read(seat + _OFFER) & 0xFFFFFFFF).differs(0)

        with b.forever():
            with self._waiting() as (leave_if, turns):
                leave_if(has_work())
                with b.when(turns > _PAUSES + _YIELDS):
                    with self._locked(seat):
                        self._write(seat + _ASLEEP, 1)
                        with b.when(has_work() ^ 1):
                            self._libc("pthread_cond_wait", seat + _CONDITION, seat + _MUTEX)
                        self._write(seat + _ASLEEP, 0)
                    leave_if(b.constant(1, np.bool_))  # The caller may have taken that work, but more will follow.
            b.call("acl_take_tasks", thread, (self._read(seat + _OFFER) >> 32).at_least(1))

    def run(
        self, buffers: Value, count: Value, data_offset: Value, samples: Value, first_phase: Value, end_phase: Value
    ) -> None:
        b = self.b
        regions = b.stack(count * 8)
        with b.loop(0, count * 8, 8) as at:
            b.store(regions, b.load(b.load(buffers, at=at), at=data_offset), at=at)
        job, schedule = b.stack(24), b.load(regions)
        b.store(job, regions, at=_REGIONS)
        b.store(job, samples, at=_SAMPLES)
        b.store(job, 0, at=_FIRST_TASK)
        wanted, threads = header(b, schedule, "threads"), b.variable(1)
        with b.when(wanted > 1), b.when(self._replace(self.board + _OWNER, 0, 1)):
            threads.set(wanted)
        tile, phases = header(b, schedule, "samples"), schedule + header(b, schedule, "phases")
        with b.when(samples > tile):
            b.call("acl_share", job, (samples + tile - 1) / tile, threads.get())
        with b.when(samples.equals(tile)), b.loop(first_phase, end_phase, may_be_empty=True) as phase:
            first, end = (b.load(phases, at=(phase + step) * 8) for step in range(2))
            b.store(job, first, at=_FIRST_TASK)
            b.call("acl_share", job, end - first, threads.get())
        with b.when(threads.get() > 1):
            self._write(self.board + _OWNER, 0)

    def _seat(self, thread: Value) -> Value:
        return self.board + _SEATS + thread * _SEAT_BYTES

    def _read(self, address: Value) -> Value:
        return self.b.value(f"load atomic i64, {self.b.pointer(address)} seq_cst, align 8", np.int64)

    def _write(self, address: Value, value: Number) -> None:
        self.b.emit(f"store atomic {self.b.integer(value)}, {self.b.pointer(address)} seq_cst, align 8")

    def _replace(self, address: Value, old: Number, new: Number) -> Value:
        """Whether the word was `old`, and so is now `new`."""
        b = self.b
        pair = b.value(f"cmpxchg {b.pointer(address)}, {b.integer(old)}, {b.integer(new)} seq_cst seq_cst", np.int64)
        return b.value(f"extractvalue {{i64, i1}} {pair.name}, 1", np.bool_)

    def _libc(self, name: str, *arguments: Value) -> None:
        self.b.call(self.b.load(self.board, at=_LIBC + 8 * _LIBC_NAMES.index(name)), *arguments)

    @contextmanager
    def _locked(self, seat: Value) -> Iterator[None]:
        self._libc("pthread_mutex_lock", seat + _MUTEX)
        yield
        self._libc("pthread_mutex_unlock", seat + _MUTEX)

    @contextmanager
    def _waiting(self) -> Iterator[tuple[Exit, Value]]:
        """A loop that rests after each turn. It yields its way out and the turns so far."""
        b = self.b
        turns = b.variable(0)
        with b.forever() as leave_if:
            yield leave_if, turns.get()
            hint = _SPIN_HINTS.get(machine_name(), "")
            b.emit(f'call void asm sideeffect "{hint}", ""()')
            with b.when(turns.get() > _PAUSES):
                self._libc("sched_yield")
            turns.add(1)
