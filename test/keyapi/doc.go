// Package keyapi tests server/api, and checks all of its traffic against the OpenAPI
// document.
package keyapi
