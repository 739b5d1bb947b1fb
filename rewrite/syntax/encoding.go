package syntax

import (
	"slices"
	"unicode/utf8"
)

// Encoding says how a client's bytes make up characters.
type Encoding uint8

// In shiftJIS and doubleByte the second byte of a character may be an ASCII letter or a backslash.
const (
	UTF8 Encoding = iota
	singleByte
	euc
	eucTW
	shiftJIS
	doubleByte
)

var multibyte = map[string]Encoding{
	"UTF8": UTF8, "UNICODE": UTF8, "EUC_CN": euc, "EUC_JP": euc, "EUC_JIS_2004": euc, "EUC_KR": euc, "EUC_TW": eucTW,
	"SJIS": shiftJIS, "SHIFT_JIS_2004": shiftJIS, "BIG5": doubleByte, "GBK": doubleByte, "GB18030": doubleByte, "UHC": doubleByte, "JOHAB": doubleByte,
}

// EncodingNamed returns the encoding for a value of client_encoding.
func EncodingNamed(name string) Encoding {
	if encoding, found := multibyte[name]; found {
		return encoding
	}
	return singleByte
}

// Width returns the number of bytes in the first character of a text that is not empty.
func (e Encoding) Width(text []byte) int {
	width := 2
	switch first := text[0]; {
	case first < 0x80, e == singleByte, e == shiftJIS && first >= 0xa1 && first <= 0xdf:
		return 1
	case e == UTF8:
		_, width = utf8.DecodeRune(text)
	case e == euc && first == 0x8f:
		width = 3
	case e == eucTW && first == 0x8e, e == doubleByte && len(text) > 1 && isDigit(text[1]):
		width = 4
	}
	width = min(width, len(text))
	if e < shiftJIS && slices.Min(text[:width]) < 0x80 {
		return 1 // not valid, and the scanner takes the ASCII byte for itself
	}
	return width
}
