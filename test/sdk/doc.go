// Package sdk tests the Python and TypeScript packages as their users get them: built,
// installed outside the checkout, and run against the real binary.
// Both also run sdk/cases.json, as Go does, so that the three languages agree.
package sdk
