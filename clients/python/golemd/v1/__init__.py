"""Every message and enum of the golemd.v1 API. Importing them loads no gRPC."""

from golemd.v1.assistant_pb2 import *
from golemd.v1.errors_pb2 import *
from golemd.v1.events_pb2 import *
from golemd.v1.message_pb2 import *
from golemd.v1.options_pb2 import *
from golemd.v1.reply_pb2 import *
