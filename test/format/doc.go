// Package format holds stores that idem once wrote, with the requests that filled
// them, and sends those requests again. A change that orphans a key or a flow fails here.
//
// The fixtures of a released format stand for users' data, so never edit or regenerate
// them: if a test fails, the product must learn to read them again. This writes those of
// the current format that are missing. Until its release, remove its directory first.
//
//	go test ./test/format -run TestGenerate -generate
//
// To add a set to an earlier format, run the generator in an export of that release.
package format
