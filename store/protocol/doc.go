// Package protocol is what idem's front ends, sqltx and the client agree on over
// HTTP: the names of headers, the errors that callers see, what an answer does to its
// key, and the JSON of verdicts and records. Of idem's other packages it imports only
// record, so it links no etcd.
package protocol
