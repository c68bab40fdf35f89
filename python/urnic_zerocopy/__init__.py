"""Zero-copy messaging, get and put on RDMA verbs, for any contiguous buffer."""

from urnic_zerocopy._native import RemoteSlice
from urnic_zerocopy._node import Node, Region
from urnic_zerocopy._pending import Pending
from urnic_zerocopy._values import (Error, Mode, Options, PeerEvent, PeerEventKind, Reduction,
                                    Result, Status)

__all__ = ["Error", "Mode", "Node", "Options", "PeerEvent", "PeerEventKind", "Pending",
           "Reduction", "Region", "RemoteSlice", "Result", "Status"]
