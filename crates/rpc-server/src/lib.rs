//! The JSON-RPC server of txpoold, over HTTP and WebSocket.
