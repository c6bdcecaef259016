// Package idemgrpc is a grpc-go interceptor that runs a retried unary call once.
//
// It is the middleware of package server, to which a call is "POST /package.Service/Method"
// with its metadata as the header. A protected handler finds its attempt with
// store.AttemptFrom, and differs from a plain one in these ways:
//   - Its context ends at the route's MaxExecution, and not at the caller's deadline.
//   - It runs in a goroutine of its own, and may outlive the call.
//   - grpc.SendHeader sends nothing early, and grpc.SetSendCompressor fails.
//
// What follows holds for package idemconnect too.
//
// # Replays
//
// A replay has the message or the error with its details, and the handler's headers and trailers
// but set-cookie. Its header also has "idempotent-replayed: true".
//
// Unauthenticated and PermissionDenied free the key. One that a handler passes on from another
// service makes a dead letter instead, where idem can tell: in Connect always, and in grpc-go only
// if the error is wrapped.
//
// # Errors
//
// Each of idem's errors has a google.rpc.ErrorInfo with the domain "idem", and idem's code as the
// reason. Its gRPC code is one of these:
//
//   - Unavailable, with RetryInfo, for REQUEST_IN_FLIGHT, OUTCOME_UNKNOWN, STORE_UNAVAILABLE,
//     TENANT_UNAVAILABLE, UPSTREAM_UNREACHABLE and OVERLOADED. Send the call again with the same
//     key.
//   - AlreadyExists for RESPONSE_EXPIRED and RESPONSE_NOT_KEPT. The call ran.
//   - FailedPrecondition for PAYLOAD_MISMATCH, CREDENTIAL_CHANGED and KEY_CANCELLED.
//   - Unauthenticated for UNKNOWN_TENANT.
//   - Unimplemented for UNSUPPORTED_PROTOCOL, which means that the message is not protobuf.
//   - InvalidArgument for a missing or invalid key, and for a message that is invalid, too large,
//     or nested more than 100 deep.
//
// # Fingerprints
//
// A fingerprint is that of idem's own encoding of the message, which no protobuf release changes.
// The order of fields and of map entries doesn't count, nor do packing, the codec or field names.
// The same holds inside an Any whose type the server has; any other counts by its bytes.
//
// Unknown fields count, by their number and bytes. So a retry still matches after a deploy has made
// a field known, unless that field holds a map or was not encoded in the usual way. It then gets
// PAYLOAD_MISMATCH, and does not run. Connect drops unknown fields from JSON before any interceptor
// sees them.
package idemgrpc
