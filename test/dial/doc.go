// Package dial tests store/dial on a real cluster, behind links that are slow or stall.
package dial
