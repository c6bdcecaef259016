// Package console tests the pages of server/admin in Chromium, and type-checks their
// scripts.
// This saves each page at desktop and phone width:
//
//	go test ./test/console -run Chromium -screenshots DIR
package console
