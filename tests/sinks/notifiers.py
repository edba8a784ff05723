"""Notifiers made from settings, as a sink makes them."""

from sinks import notify


def build(store, kind, **settings):
    [notifier] = notify.notifiers(notify.configure({kind: settings}), store)
    return notifier
