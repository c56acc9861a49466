import signal
import threading

import pytest

from gns_kan.runtime.signals import Stopped, StopRequest, stop_on_signals, uninterrupted


def test_a_second_sigterm_does_not_cut_the_cleaning_short():
    before = signal.getsignal(signal.SIGTERM)
    done = []
    with pytest.raises(Stopped, match="SIGTERM"), stop_on_signals():
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            signal.raise_signal(signal.SIGTERM)
            done.append("cleaned")
    assert done == ["cleaned"]
    assert signal.getsignal(signal.SIGTERM) == before


def test_a_sigterm_that_a_finaliser_drops_or_a_library_renames_still_stops():
    class Finalised:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(Stopped), stop_on_signals():
        Finalised()
        for _ in range(600):
            threading.Event().wait(0.05)
    with pytest.raises(Stopped), stop_on_signals():
        try:
            signal.raise_signal(signal.SIGTERM)
        except Stopped as stop:
            raise ImportError from stop


def test_a_stop_request_takes_the_signal_and_an_uninterrupted_block_delays_it():
    done = []
    with pytest.raises(Stopped), stop_on_signals():
        with StopRequest() as request:
            signal.raise_signal(signal.SIGTERM)
        done.append(request.number)
        with uninterrupted():
            signal.raise_signal(signal.SIGTERM)
            done.append("finished")
        done.append("went on")
    assert done == [signal.SIGTERM, "finished"]
