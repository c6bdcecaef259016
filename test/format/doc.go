// Package format holds stores that idem once wrote, with the requests that filled
// them, and sends those requests again. A change that orphans a key fails here.
//
// The fixtures stand for users' data, so never edit or regenerate them: if a test
// fails, the product must learn to read them again. A new format version gets a
// directory of its own in testdata, written once with
//
//	go test ./test/format -run TestGenerate -generate
package format
